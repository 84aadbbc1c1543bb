from stategrade.cli import main

main()
