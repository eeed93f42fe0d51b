"""`python -m adk_function`, which is the same as the `adk-function` console script."""

from adk_function.cli.main import main

if __name__ == "__main__":
    main()
