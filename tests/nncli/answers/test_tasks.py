"""Test the answers for pairs, entities, questions, speech, boxes and masks."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from nncli import pipeline
from support.commands import nncli, nncli_json, refusal, write_model
from support.text_models import write_json, write_tokenizer

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write_config(folder, head, *labels, **settings):
    named = {"id2label": dict(enumerate(labels))} if labels else {}
    write_json(folder, "config.json", {"architectures": [f"BertFor{head}"], **named, **settings})


def sigmoid(logit):
    return pytest.approx(1 / (1 + np.exp(-logit)))


def assert_rows_hold_the_answer(arguments, word):
    """Saved rows pass the gate in each form, and fail it once a word of their answer is changed."""
    for form in ("jsonl", "json", "csv"):
        saved, rows = Path(f"rows.{form}"), nncli("run", *arguments, "--format", form).stdout
        saved.write_text(rows)
        nncli("run", *arguments, "--expect", saved)
        saved.write_text(rows.replace(word, "other"))
        assert "'answer' differs" in nncli("run", *arguments, "--expect", saved, code=1).stdout


def in_folder(file):
    Path("data").mkdir()
    Path(file).rename(Path("data", file))
    return ".", "-i", "data"


@pytest.fixture
def reranker(tmp_path):
    """Write a model whose logit counts the second text's tokens, with their closing separator."""
    write_tokenizer(tmp_path)
    write_config(tmp_path, "SequenceClassification", "LABEL_0")
    return write_model(
        tmp_path,
        """(int64[n, t] input_ids, int64[n, t] token_type_ids) => (float[n, 1] logits)
        <int64[1] axis = {1}>
        { reals = Cast <to = 1> (token_type_ids) logits = ReduceSum(reals, axis) }""",
    )


def test_the_second_text_of_a_pair_is_marked(reranker):
    run = nncli_json("run", reranker, "--text", "film", "--pair", "good good book")
    assert run["answer"] == [{"label": "LABEL_0", "score": sigmoid(4)}]
    assert pipeline(reranker)(("film", "bad")).score == sigmoid(2)


@pytest.mark.parametrize(
    ("contents", "encoding"),
    [
        ("film\tgood book\nfilm\tbad\n", "utf-8"),
        ("query\tpassage\r\nfilm\tgood book\r\n\r\nfilm\tbad", "utf-8-sig"),
        ('passage\tquery\n"good book"\tfilm\nbad\tfilm\n', "utf-16"),
        ("\tquery\tpassage\tlabel\n0\tfilm\tgood book\t1\n1\tfilm\tbad\t\n", "utf-8"),
    ],
)
def test_a_tsv_file_gives_pairs(reranker, contents, encoding):
    Path("pairs.tsv").write_bytes(contents.encode(encoding))
    answers = nncli_json("run", reranker, "-i", "pairs.tsv")["answer"]
    assert [answer[0]["score"] for answer in answers] == [sigmoid(3), sigmoid(2)]


@pytest.mark.parametrize(
    ("contents", "message"),
    [("query;passage\nfilm;bad\n", "must have tabs"), ("7\tfilm\tbad\n", "line of headings")],
)
def test_a_tsv_file_of_unclear_columns_is_refused(reranker, contents, message):
    Path("pairs.tsv").write_text(contents)
    assert message in refusal("run", reranker, "-i", "pairs.tsv")


def test_evaluate_reads_pairs_and_the_labels_of_the_config(tmp_path):
    write_tokenizer(tmp_path)
    write_config(tmp_path, "SequenceClassification", "short", "long")
    write_model(
        tmp_path,
        """(int64[n, t] input_ids, int64[n, t] token_type_ids) => (float[n, 2] logits)
        <int64[1] axis = {1}, float[2] slope = {0, 1}, float[2] offset = {2.5, 0}>
        { reals = Cast <to = 1> (token_type_ids) total = ReduceSum(reals, axis)
          scaled = Mul(total, slope) logits = Add(scaled, offset) }""",
    )
    Path("data.csv").write_text("premise,hypothesis,label\nfilm,bad,short\nfilm,bad book,long\n")
    assert nncli_json("evaluate", ".", "--data", "data.csv")["models"][0]["top1"]["correct"] == 2


@pytest.mark.parametrize("repeats", [1, 20])
def test_entities_are_grouped_over_the_whole_text(tmp_path, repeats):
    """The word "good" begins an entity, and "film" goes on with it."""
    write_tokenizer(tmp_path)
    write_config(tmp_path, "TokenClassification", "O", "B-ART", "I-ART", max_position_embeddings=12)
    write_model(
        tmp_path,
        """(int64[n, t] input_ids) => (float[n, t, 3] logits)
        <float[8, 3] table = {9,0,0, 9,0,0, 9,0,0, 9,0,0, 0,9,0, 9,0,0, 0,0,9, 9,0,0}>
        { logits = Gather(table, input_ids) }""",
    )
    part = "bad good film good book "
    found = pipeline(tmp_path)(part * repeats).to_json()
    score = pytest.approx(1 / (1 + 2 * np.exp(-9)))
    assert found == [
        {"entity_group": "ART", "score": score, "word": word, "start": at, "end": at + len(word)}
        for start in range(0, len(part) * repeats, len(part))
        for word, at in (("good film", start + 4), ("good", start + 14))
    ]
    Path("x.txt").write_text(part)
    assert_rows_hold_the_answer(in_folder("x.txt"), "ART")


@pytest.mark.parametrize("before", [1, 1000])
def test_an_answer_lies_in_the_context_however_far(tmp_path, before):
    """An answer starts at "good" and ends at "film", which the question has too."""
    write_tokenizer(tmp_path)
    write_model(
        tmp_path,
        """(int64[n, t] input_ids) => (float[n, t] start_logits, float[n, t] end_logits)
        <float[8] starts = {0,0,9,0, 30,0,0,0}, float[8] ends = {0,0,9,0, 0,0,30,0}>
        { start_logits = Gather(starts, input_ids) end_logits = Gather(ends, input_ids) }""",
    )
    Path("context.txt").write_text("bad\n" * before + "good book film bad")
    answer = nncli_json("run", ".", "--text", "good film", "--pair", "context.txt")["answer"]
    start, score = 4 * before, pytest.approx(1)
    assert answer == {"answer": "good book film", "start": start, "end": start + 14, "score": score}
    assert "--pair" in refusal("run", ".", "--text", "good film")
    Path("x.tsv").write_text("good film\tbad good book film\n")
    assert_rows_hold_the_answer(in_folder("x.tsv"), "good book film")


@pytest.mark.parametrize("repeats", [1, 150])
def test_speech_is_decoded_whole_or_in_chunks(tmp_path, repeats):
    """Each sample is a frame, and a tenth of its character's index."""
    write_config(tmp_path, "CTC")
    write_json(tmp_path, "vocab.json", {"<pad>": 0, "|": 1, "O": 2, "T": 3})
    write_json(tmp_path, "preprocessor_config.json", {"sampling_rate": 10})
    write_model(
        tmp_path,
        """(float[1, t] input_values) => (float[1, t, 4] logits)
        <float[4] levels = {0, 0.1, 0.2, 0.3}, int64[1] axis = {2}>
        { each = Unsqueeze(input_values, axis) gap = Sub(each, levels) far = Abs(gap)
          logits = Neg(far) }""",
    )
    soundfile.write("x.wav", np.tile([3, 3, 2, 0, 2, 2, 1], repeats) / 10, 10)
    assert nncli_json("run", ".", "-i", "x.wav")["answer"] == {"text": ("TOO " * repeats).strip()}
    assert_rows_hold_the_answer(in_folder("x.wav"), "TOO")


def test_the_queries_of_detr_become_boxes_in_pixels(tmp_path):
    write_config(tmp_path, "ObjectDetection", "cat", "dog")
    write_model(
        tmp_path,
        """(float[1, 3, 8, 8] pixel_values) => (float[1, 2, 3] logits, float[1, 2, 4] pred_boxes)
        <float[1, 2, 3] a = {0,0,9, 0,9,0}, float[1, 2, 4] b = {0,0,1,1, 0.5,0.5,0.5,0.25}>
        { logits = Identity(a) pred_boxes = Identity(b) }""",
    )
    (box,) = pipeline(tmp_path)(Image.new("RGB", (200, 80))).to_json()
    assert box == {
        "label": "dog",
        "score": pytest.approx(1 / (1 + 2 * np.exp(-9))),
        "box": {"xmin": 50, "ymin": 30, "xmax": 150, "ymax": 50},
    }


def test_a_mask_has_a_class_for_each_pixel_of_the_image(tmp_path):
    write_config(tmp_path, "SemanticSegmentation", "red", "green", "blue")
    write_model(tmp_path, "(float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Identity(x) }")
    picture = Image.new("RGB", (32, 16), "blue")
    picture.paste("red", (0, 0, 8, 16))
    mask = pipeline(tmp_path)(picture)
    assert [(one.label, one.share) for one in mask.segments] == [("blue", 0.75), ("red", 0.25)]
    assert mask.classes.tolist() == [[0] * 8 + [2] * 24] * 16


@pytest.mark.parametrize(("scores", "code"), [("1.0, 1.0005", 0), ("1.0, 1.5", 1)])
def test_compare_minds_only_a_clear_class_that_changes(tmp_path, scores, code):
    """The offset that all the logits share makes every error small."""
    for name, factors in (("a", "1, 0, 0, 1"), ("b", "0, 1, 1, 0")):
        (folder := tmp_path / name).mkdir()
        write_config(folder, "SequenceClassification", "no", "yes")
        write_model(
            folder,
            f"""(float[1, 2] x) => (float[1, 2] logits)
            <float[2, 2] w = {{{factors}}}, float[2] b = {{9000, 9000}}>
            {{ logits = Gemm(x, w, b) }}""",
        )
    report = nncli_json("compare", "a", "b", "-i", f"x={scores}", code=code)
    assert report["answer"]["match"] == report["match"] == (not code)


def test_a_mask_named_for_padding_needs_its_meaning(tmp_path):
    write_tokenizer(tmp_path)
    write_model(
        tmp_path,
        """(int64[1, 4] input_ids, int64[1, 4] padding_mask) => (int64[1, 4] y)
        { y = Identity(padding_mask) }""",
    )
    assert "--mask-marks" in refusal("run", ".", "--text", "good")
    for marks, mask in (("tokens", [1, 1, 1, 0]), ("padding", [0, 0, 0, 1])):
        nncli("run", ".", "--text", "good", "--mask-marks", marks, "-o", "y.npy")
        assert np.load("y.npy").tolist() == [mask]
