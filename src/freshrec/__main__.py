"""`python -m freshrec` is the `freshrec` command."""

from freshrec.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
