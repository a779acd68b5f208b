from dlstl.cli import main

main()
