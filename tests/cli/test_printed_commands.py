"""A printed command does what it says when a shell reads it."""

import itertools
import subprocess

from paceline.config.loading import apply_overrides, split_key
from paceline.config.user_config import UserConfig, flatten_settings, override, to_dotted_key
from paceline.report import commands
from tests import samples


def words_of(line):
    """The arguments that bash gives the command."""
    script = 'paceline() { printf "%s\\0" "$@"; }; ' + line
    return subprocess.check_output(["bash", "-c", script]).decode().split("\0")[:-1]


def test_any_column_can_be_named_in_a_key():
    names = ("".join(letters) for size in range(5) for letters in itertools.product('a."= ', repeat=size))
    for name in names:
        key, stated = ("heads", name, "positive"), UserConfig()
        apply_overrides(stated, [override(key, name)])
        assert flatten_settings(stated.values) == {key: name} and split_key(to_dotted_key(key)) == key
    assert split_key('heads."len.in "cm"".threshold') == ("heads", 'len.in "cm"', "threshold")


def test_a_shell_and_the_parser_give_back_every_value():
    values = [
        "null",
        "True",
        "07",
        "a: b",
        "[x]",
        "it's $HOME `id` !",
        "two\nlines\\",
        "\x1b[0m\x85é",
        "#",
        1e-9,
    ]
    line = commands.command(*(override(("heads", str(value), "positive"), value) for value in values))
    apply_overrides(stated := UserConfig(), words_of(line))
    assert line.isprintable()
    assert flatten_settings(stated.values) == {("heads", str(value), "positive"): value for value in values}


def test_the_commands_after_training_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target = 'len.in "cm"'
    rows = [{"a.b": row["size"], target: row["plan"]} for row in samples.tickets(40)]
    samples.write_csv("-rows.csv", rows)
    settings = ["--preset", "fast", "blend.members=[linear]", 'inputs."a.b".type=number']
    code, out, said = command("train", "./-rows.csv", "--target", target, "--out", "-my run $x", *settings)
    printed = [line[line.index("paceline ") :] for line in out.splitlines() if "  paceline " in line]
    assert code == 0 and len(printed) > 1, said
    for line in printed:
        code, _, said = command(*words_of(line.replace("FILE", "./-rows.csv")))
        assert code == 0, (line, said)
