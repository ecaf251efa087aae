"""The `describe` command."""

from rich.console import Console

from weighbridge.app.cli.options import Json
from weighbridge.app.cli.runner import exit_with_result, run_or_exit
from weighbridge.app.cli.terminal import print_code, print_findings, print_line, print_table
from weighbridge.app.present import description_text
from weighbridge.engine.api.requests import DescribeModel
from weighbridge.engine.api.results.description import ModelDescription


def describe(request: DescribeModel, as_json: Json = False) -> None:
    """Show a model's config, its special tokens, and its chat template rendered on a sample chat."""
    exit_with_result(run_or_exit(request, as_json=as_json), _print_description, as_json=as_json)


def _print_description(console: Console, description: ModelDescription) -> None:
    print_line(console, description.name, "bold")
    if not description.configs:
        print_line(console, description_text.NO_CONFIG)
    for config in description.configs:
        print_line(console)
        print_line(console, f"{config.name}  {description_text.config_remark(config)}".rstrip(), "bold")
        for field in config.fields:
            print_line(console, f"{'  ' * len(field.path)}{field.path[-1]}: {field.value}")
    if tokenizer := description.tokenizer:
        rows = map(description_text.token_cells, description_text.in_order_of_use(tokenizer))
        print_table(console, description_text.TOKEN_HEADERS, rows, right_aligned=(1,))
        print_line(console, description_text.token_count(tokenizer))
    print_line(console)
    print_line(console, description_text.stopping(tokenizer) if tokenizer else description_text.NO_TOKENIZER)
    print_line(console)
    template = description.chat_template
    if template.source:
        subject = "Sample chat" if template.prompt else "Chat template"
        print_line(console, f"{subject} · {description_text.template_origin(template)}", "bold")
        print_code(console, template.prompt or template.source)
    elif all(finding.file != template.file for finding in description.findings):
        print_line(console, description_text.NO_TEMPLATE)
    print_findings(console, description.findings)
