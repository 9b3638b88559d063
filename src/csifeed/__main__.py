from csifeed.cli import main

main()
