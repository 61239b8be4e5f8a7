
Bx0Jf.