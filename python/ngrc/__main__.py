"""``python -m ngrc`` is the ``ngrc`` command."""

from ngrc._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
