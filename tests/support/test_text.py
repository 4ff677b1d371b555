import random

import pytest

from planner.datasets.selection.filter import read_filter
from planner.datasets.selection.splits import read_splitter
from planner.support.errors import InputError
from planner.support.text import read_text, read_yaml

LAUGHS = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 10)
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_few_odd_letters_among_names_and_numbers_are_read_as_saved(tmp_path, encoding):
    draw, path = random.Random(0), tmp_path / "file"
    letters = "éüßñãÉ°±–“€×…" + "łЖ场✓🚗" * (encoding != "cp1252")  # noqa: RUF001
    for _ in range(100):
        word = "x".join(draw.choices(letters, k=draw.randint(1, 4)))
        text = draw.choice(["{}\n", "a: {}\n", "# coding: latin-1\n{}\n", "1,2.5\n" * 99 + "{}"]).format(word)
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_text(path) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_last_letter_of_a_large_file_counts(tmp_path, encoding):
    text = "1.5,2.5\n" * 1_300_000 + "€é"
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file")[-4:] == text[-4:]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("trainer.max_steps 5\n", 1),
        ("trainer.max_steps 5\nseed: 1\n", 1),
        ("# é\n\ntrainer.max_steps 5\n\nseed: 1\n", 3),
        ("seed: 1\ntrainer.max_steps 5\nworkers: 1\n", 2),
        ("trainer:\n  max_steps 5\n  batch_size: 1\n", 2),
        ("My tokens\n- a\n- b\n", 1),
    ],
)
def test_a_line_without_its_colon_is_refused_by_number(tmp_path, text, line):
    (tmp_path / "f.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"f\.yaml: .* at line {line},"):
        read_yaml(tmp_path / "f.yaml")


@pytest.mark.parametrize("read", [read_yaml, read_filter, read_splitter])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LAUGHS, "aliases repeat too much"),
        ("[" * 100_000, "nested too deeply|nesting depth"),
        ("".join(" " * n + "a:\n" for n in range(60)), "nested too deeply"),
        ("a: &a [*a]", "recursive"),
    ],
    ids=["aliases", "brackets", "indents", "cycle"],
)
def test_yaml_without_bounds_is_refused(tmp_path, read, text, cause):
    (tmp_path / "f.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "f.yaml")


def test_a_long_list_may_be_repeated_by_an_alias(tmp_path):
    names = [f"log-{number}" for number in range(5000)]
    (tmp_path / "f.yaml").write_text(f"val: &v [{', '.join(names)}]\nagain: *v\n")
    assert read_yaml(tmp_path / "f.yaml") == {"val": names, "again": names}
