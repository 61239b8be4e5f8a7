
Bx0J%