from routelab.cli import main

main()
