from asrtool.cli import main

main()
