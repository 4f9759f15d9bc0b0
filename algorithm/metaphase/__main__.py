"""For launchers that take a module, such as accelerate's."""

from metaphase.cli import main

main()
