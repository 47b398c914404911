from graphir.cli import main

main()
