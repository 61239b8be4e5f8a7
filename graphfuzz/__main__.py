from graphfuzz.cli import main

main()
