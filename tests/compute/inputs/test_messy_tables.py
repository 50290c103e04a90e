"""Tables as pandas, spreadsheets and people write them: read rightly, or refused with the cause."""

import json
import re
import zipfile

import openpyxl
import pytest

from compute.inputs.columns import TableSettings
from compute.inputs.corpus import read_corpus
from compute.inputs.prompts import read_prompts
from compute.inputs.tasks import read_tasks
from compute.lens.items.files import read_items
from store.errors import TwinLensError
from tests.studies import write_csv

TASK = ["prompt", "target", "concept"]


@pytest.fixture
def file(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def book(tmp_path):
    def write(rows, merges=(), edit=None):
        made = openpyxl.Workbook()
        for row in rows:
            made.active.append(row)
        for cells in merges:
            made.active.merge_cells(cells)
        made.save(tmp_path / "made.xlsx")
        with zipfile.ZipFile(tmp_path / "made.xlsx") as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
            for name in old.namelist():
                new.writestr(name, edit(old.read(name).decode()) if edit else old.read(name))
        return tmp_path / "t.xlsx"

    return write


def texts(path):
    return [document.text for document in read_corpus(path)]


@pytest.mark.parametrize("ending", ["json", "jsonl"])
@pytest.mark.parametrize("n", [1, 3])
def test_the_content_tells_json_from_json_lines(file, ending, n):
    records = [{"text": f"d{i}", "tags": [{"k": 1}]} for i in range(n)]
    lines, indented = map(json.dumps, records), (json.dumps(each, indent=1) for each in records)
    for form in (lines, indented, [json.dumps(records, indent=1)], [json.dumps({"rows": records})]):
        assert texts(file(f"c.{ending}", *form)) == [f"d{i}" for i in range(n)]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (str([" snow"]), (" snow",)),
        (str([" it's", ' "a", b', "\n"]), (" it's", ' "a", b', "\n")),
        (json.dumps([" 😀", " é"]), (" 😀", " é")),
        ("[' snow' ' hail'\n ' fog']", (" snow", " hail", " fog")),  # a NumPy array
        (str((" snow",)), (" snow",)),
    ],
)
@pytest.mark.parametrize("column", ["alternatives", "alternative", "alternative_1"])
def test_a_printed_list_is_that_list(tmp_path, column, cell, expected):
    write_csv(tmp_path / "t.csv", [*TASK, column], [("a", " b", "c", cell), ("d", " b", "c", "[]")])
    assert [task.alternatives for task in read_tasks(tmp_path / "t.csv")] == [expected, ()]


def test_printed_intermediates(file):
    path = file("i.csv", "prompt,target,intermediates", "a,b,['France']", "1+2*3=,7,\"[6, 'addition']\"")
    assert [(i.intermediates, i.operation) for i in read_items(path)] == [
        (("France",), None),
        (("6",), "addition"),
    ]


def test_brackets_are_text_where_they_may_be_code_and_refused_where_they_may_not(file):
    header = "prompt,target,concept,alternative_1"
    tasks = read_tasks(file("t.csv", header, "x = row,['id'],c,[0]", "y = ,f(),c,[]"))
    assert [(t.target, *t.alternatives) for t in tasks] == [("['id']", "[0]"), ("f()", "[]")]
    with pytest.raises(TwinLensError, match=r"row 2: target is the list \[' snow'\]"):
        read_tasks(file("t.csv", header, "a,[' snow'],c,", "b,[' rain'],c,"))
    with pytest.raises(TwinLensError, match=r"row 2: intermediates is '\[France\]', which looks like a list"):
        read_items(file("i.csv", "prompt,intermediates", "a,[France]"))


def saved_as(value):
    return lambda xml: re.sub(r"</f><v ?/>|</f><v></v>", f"</f><v>{value}</v>", xml)


@pytest.mark.parametrize("edit", [None, saved_as(0)], ids=["openpyxl", "xlsxwriter"])
def test_a_formula_without_a_saved_value_is_named(book, edit):
    with pytest.raises(TwinLensError, match="row 3: text is the formula '== Title ==' in cell A3"):
        texts(book([["text"], ["a"], ["== Title =="]], edit=edit))
    with pytest.raises(TwinLensError, match="pair_id is the formula '=A2' in cell C2"):
        read_prompts(book([["text", "concept", "pair_id"], ["a", "b", "=A2"]], edit=edit))


def test_formulas_with_a_value_or_in_an_unused_column_are_no_obstacle(book):
    def by_a_spreadsheet(xml):
        return saved_as(0)(xml).replace('fullCalcOnLoad="1"', "")

    assert texts(book([["text"], ["=1-1"]], edit=by_a_spreadsheet)) == ["0"]
    empty_text = book([["text"], ['=""'], ["a"]], edit=lambda xml: xml.replace('r="A2"', 'r="A2" t="str"'))
    assert texts(empty_text) == ["a"]
    rows = [[*TASK, "length"], ["a", "b", "c", "=LEN(A2)"], [None, None, None, "=LEN(A3)"]]
    assert len(read_tasks(book(rows))) == 1


@pytest.mark.parametrize(
    ("header", "merges"),
    [
        ([[*TASK, "alternative"], [None, None, None, 1, 2]], ["D1:E1"]),
        ([[*TASK, "Other words"], [None, None, None, "alternative 1", "alternative 2"]], ["D1:E1"]),
        ([[*TASK, "alternative 1", "alternative 2"], [None, None, None, "(optional)"]], ["E1:E2"]),
        ([[*TASK, "alternative 1", "alternative 2"], []], ["D1:D2", "E1:E2"]),
    ],
)
def test_a_heading_over_two_rows_is_no_record(book, header, merges):
    path = book([*header, ["a", "b", "c", "x", "y"]], ["A1:A2", "B1:B2", "C1:C2", *merges])
    [task] = read_tasks(path)
    assert (task.prompt, task.alternatives, task.where) == ("a", ("x", "y"), "t.xlsx, row 3")


def test_a_heading_under_a_group_and_a_tall_note_in_the_margin(book):
    rows = [["prompt", "Answer", None, "note"], [None, "target", "concept"], ["a", "b", "c"], ["d", "e", "f"]]
    assert [task.prompt for task in read_tasks(book(rows, ["A1:A2", "B1:C1", "D1:D4"]))] == ["a", "d"]


def test_whole_numbers_and_truth_values_are_labels(book, file):
    for labels, names in (((0, 1), {"0", "1"}), ((False, True), {"false", "true"})):
        rows = [[f"{label} {n}", label] for label in labels for n in range(4)]
        lines = [json.dumps({"text": text, "concept": label}) for text, label in rows]
        for path in (book([["text", "concept"], *rows]), file("p.jsonl", *lines)):
            assert {prompt.concept for prompt in read_prompts(path)} == names


@pytest.mark.parametrize(
    "lines", [("text", '"It began', "the middle", 'it ended"'), ("id\ttext", '1\t"It began', "2\tb", '3\t5"')]
)
def test_quotes_in_two_rows_of_a_tsv_do_not_join_them(file, lines):
    with pytest.raises(TwinLensError, match=r"row 2: a quote opens .* 3 lines could be one row or 3"):
        texts(file("c.tsv", *lines))


def test_a_tsv_that_shows_its_quoting_may_have_line_breaks_in_cells(file):
    assert texts(file("c.tsv", "id\ttext", '1\t"a', 'b"')) == ["a\nb"]
    assert texts(file("c.tsv", "text", '"a', 'b"', '"say ""c"""')) == ["a\nb", 'say "c"']


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["w,It fell as, snow,", "w,Later, it began to, rain,"], "row 3 has 5 cells, and other rows have 4"),
        (["w,It fell as, snow", "w,Later, it began to, rain"], "row 3: prompt ends at the ',' after 'Later'"),
        (['w,It fell as," snow"," hail"', 'w,Later, it began to," rain"'], "row 3: prompt ends at the ','"),
    ],
)
def test_an_unquoted_comma_does_not_make_a_target(file, rows, message):
    with pytest.raises(TwinLensError, match=message):
        read_tasks(file("t.csv", "concept,prompt,target,alternative", *rows))


def test_a_row_that_only_may_be_shifted_is_pointed_out_and_quotes_settle_it(file, caplog):
    header = "concept,prompt,target,alternative"
    read_tasks(file("t.csv", header, 'w,"Later"," it began to", rain', "w,It fell as, snow", 'w,"a", b, c'))
    assert not caplog.text
    read_tasks(file("t.csv", header, "w,Later, it began to, rain", "w,It fell as, snow, hail"))
    assert "row 2: prompt ends at the ',' after 'Later'" in caplog.text


def test_an_unquoted_comma_does_not_cut_a_text(file):
    with pytest.raises(TwinLensError, match="row 3: text ends at the ',' after 'Well'"):
        texts(file("c.csv", "text,source", "One", "Well, two", "Three,web"))
    assert texts(file("c.csv", "text,source", "One, web,", "Two, book,")) == ["One", "Two"]


def test_mapped_columns_may_swap_or_hide_a_field_s_own_name(file):
    path = file("t.csv", "Target,Prompt,Concept,Gold Label,Foil,id", "a, b,old,c, x,7")
    columns = {"prompt": "target", "target": "Prompt", "concept": "Gold Label", "alternative_1": "foil"}
    [task] = read_tasks(path, settings := TableSettings(columns))
    assert (task.id, task.prompt, task.target, task.concept, task.alternatives) == (
        "7",
        "a",
        " b",
        "c",
        (" x",),
    )
    assert settings.notes == ["t.csv: no field uses the column 'concept'."]


def test_what_is_sought_is_spelled_as_a_token_would_be(file):
    header = "prompt,target,intermediate_1,intermediate_2,decoy"
    items = read_items(
        file("i.csv", header, "(2 + 5) * 4 =,28,7.0,multiplication,20.0", "a,b,cafe\u0301,2.05,")
    )
    assert [(i.intermediates, i.operation, i.decoy) for i in items] == [
        (("7",), "multiplication", "20"),
        (("caf\xe9", "2.05"), None, None),
    ]


def test_a_no_break_space_is_kept_and_pointed_out(file, caplog):
    assert texts(file("c.csv", "text", "a\xa0b")) == ["a\xa0b"] and not caplog.text
    assert read_tasks(file("t.csv", ",".join(TASK), "a, b,c", "d,\xa0e,c"))[1].target == "\xa0e"
    assert "t.csv, row 3 has a no-break space" in caplog.text
