from userns_guard.cli.main import main

main()
