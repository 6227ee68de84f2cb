from goalrl.cli.main import main

main()
