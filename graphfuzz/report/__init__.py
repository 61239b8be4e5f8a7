"""What people and other programs read: the terminal, HTML, JUnit and bug-report text."""
