"""The entry point of the grand-challenge.org container."""

from metaphase.challenge.entry import main

if __name__ == "__main__":
    main()
