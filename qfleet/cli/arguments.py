"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

Source = Annotated[str, Argument(metavar="PRESET|FILE.yaml", help="A preset's name or a config file.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[key=value ...]", help="Settings, such as actors.count=4.")]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run directory.")]
RunPaths = Annotated[list[str], Argument(metavar="RUN...", help="One or more run directories.")]
Address = Annotated[str | None, Option(help="Run on this Ray cluster: HOST:PORT, or auto.")]
Local = Annotated[bool, Option("--local", help="Run every role in this process, with the same result for a seed.")]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
