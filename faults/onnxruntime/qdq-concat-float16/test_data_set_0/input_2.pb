
Bx2Jf.