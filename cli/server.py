"""`autograd-fix server`."""

from typing import Annotated

import typer

from autograd_fix.cli import flags
from autograd_fix.cli.console import UsageError

app = typer.Typer(rich_markup_mode=None, add_completion=False, pretty_exceptions_enable=False)


@app.command(cls=flags.Command, context_settings=flags.SETTINGS)
def server(
    stdio: Annotated[bool, typer.Option("--stdio", help="This is the default. Some editors pass it.")] = True,
) -> None:
    """Run the language server on standard input and output."""
    try:
        from autograd_fix.cli.language_server import create_server
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in ("pygls", "lsprotocol"):
            raise
        raise UsageError('the server needs the extra `lsp`: pip install "autograd-fix[lsp]"') from None
    create_server().start_io()
