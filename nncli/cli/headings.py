"""List a command's options under headings in --help, since some commands have dozens."""

import click

# Options are named by their first flags. Unlisted and required ones come before any heading.
_HEADINGS = {
    "Inputs": "--input --shape --dim --stored-integers --seed",
    "Images": "--mean --std --draw",
    "Sound": "--rate --windows --hop --carry",
    "Text": "--text --pair --tokenizer --truncate --mask-marks --pooling --prompt",
    "Results": "--format --task --labels --top --min-score --output --dequantize",
    "Limits on requests": "--max-requests --max-body --max-prompt --max-samples --max-seconds",
    "Long jobs": "--workers --scheduler --resume",
    "Checks": "--expect --atol --rtol --max-ms --check-finite --baseline --max-slowdown",
    "Inside the model": "--dump --stop-at",
    "Loading": "--backend --device --threads --precision --rounding --signature --plugin --limit "
    "--cache",
}


class CommandWithHeadings(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            param.opts[0]: record
            for param in self.get_params(ctx)
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx))
        }
        optional = {param.opts[0] for param in self.params if not param.required}
        sections = {
            heading: [records.pop(flag) for flag in flags.split() if flag in optional]
            for heading, flags in _HEADINGS.items()
        }
        for heading, rows in ({"Options": list(records.values())} | sections).items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
