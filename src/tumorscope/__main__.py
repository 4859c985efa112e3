from tumorscope.cli.app import main

main()
