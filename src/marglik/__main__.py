from marglik.cli.main import main

main()
