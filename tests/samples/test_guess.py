from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tbmux._errors import UsageError
from tbmux._samples.guess import Tag, fields_of

LIBRI = ["LibriTTS_dev-clean_1272_128104_000555", "LibriTTS_test-other_84_121123_000001"]


def samples(ids, patterns="", **forms):
    """Fill each kind's forms in with each id, and return the samples' labels."""
    tags = {
        Tag(form.replace("#", str(one)), kind)
        for kind, own in forms.items()
        for form in own.split()
        for one in ids
    }
    found = defaultdict(set)
    for sample, label in fields_of(tags, patterns).values():
        found[sample].add(label)
    return found


@pytest.mark.parametrize(
    ("ids", "forms", "name", "labels"),
    [
        (
            ["Speaker_3/LJ012-0149", "Speaker_3/LJ012-0150", "Speaker_11/LJ001-0149"],
            {"audio": "#_generated #_original", "text": "#_text", "scalars": "#_mcd train/loss"},
            "#",
            "generated original text mcd",
        ),
        (  # HiFi-GAN
            range(5),
            {
                "audio": "gt/y_# generated/y_hat_#",
                "images": "gt/y_spec_# generated/y_hat_spec_#",
                "scalars": "validation/mel_spec_error training/gen_loss_total",
            },
            "#",
            "gt/y generated/y_hat gt/y_spec generated/y_hat_spec",
        ),
        (
            range(12),
            {
                "audio": "val/#/audio val/#/denoised_by_unet val/#/source1 val/#/audio_16k",
                "images": "val/#/f0 val/#/layer_3/attn",
                "text": "val/#/text",
                "scalars": "val/#/top5 val/stoi/# val/loss",
            },
            "val/#",
            "audio denoised_by_unet source1 audio_16k f0 layer_3/attn text top5 stoi",
        ),
        (
            LIBRI,
            {"audio": "val/generated/# val/bigvgan/# val/gt/#", "scalars": "metrics/pesq/#"},
            "val/#",
            "generated bigvgan gt metrics/pesq",
        ),
        (
            range(3),
            {"audio": "gt/audio# gen/audio#", "images": "gen/mel#"},
            "#",
            "gt/audio gen/audio gen/mel",
        ),
        (
            ["cat", "dog"],
            {"images": "val/#/input val/#/pred", "scalars": "val/#/iou"},
            "val/#",
            "input pred iou",
        ),
        (
            range(3),
            {"audio": "TestAudios/#-audio", "images": "TestFigures/#-prediction"},
            "Test/#",
            "Audios/audio Figures/prediction",
        ),
        (range(3), {"audio": "val/#/mix val/#/s1 val/#/est_s1"}, "val/#", "mix s1 est_s1"),
        (
            [-5, 5],
            {"audio": "snr_#/utt1/enhanced", "scalars": "snr_#/utt1/pesq"},
            "snr_#/utt1",
            "enhanced pesq",
        ),
        (
            range(8),
            {
                "images": "val/#/pred",
                "scalars": "val/iou/# val/acc@1 val/acc@5 val/mAP_0.5 "
                "val/iou/class_# val/3_2/mcd val/recall_3",
            },
            "val/#",
            "pred iou",
        ),
        (["a3f9c2e", "0b77d1"], {"images": "#/target #/output"}, "#", "target output"),
        (["говорящий_1", "说话人_2"], {"audio": "#/generated"}, "#", "generated"),
        (
            [""],
            {"audio": "speech/generated gt/audio", "images": "mel/gen", "scalars": "loss"},
            "",
            "speech/generated gt/audio mel/gen",
        ),
        (
            ["val"],
            {"audio": "#/generated", "text": "#/text #/notes", "scalars": "#/loss"},
            "#",
            "generated text",
        ),
    ],
)
def test_the_forms_that_people_use(ids, forms, name, labels):
    expected = {name.replace("#", str(one)): {*labels.split()} for one in ids}
    assert samples(ids, **forms) == expected


@pytest.mark.parametrize("one", ["7", "LJ012-0149"])
def test_a_training_sample_is_not_the_validation_sample_of_the_same_number(one):
    found = samples([one], audio="train/#/audio val/#/audio", scalars="val/#/mcd")
    assert found == {f"train/{one}": {"audio"}, f"val/{one}": {"audio", "mcd"}}


def test_a_tag_that_only_happens_to_have_a_samples_number_stays_out():
    tags = {Tag(f"gen/audio_{n}", "audio") for n in range(4)}
    strays = {Tag(f"loss/d_r/{n}", "scalars") for n in range(6)} | {Tag("acc/top_1", "scalars")}
    own = {Tag(f"val/mcd_{n}", "scalars") for n in range(4)}
    fields = fields_of(tags | strays | own | {Tag("weights/conv_2", "images")})
    assert fields.keys() & (strays | own) == own
    assert fields[Tag("weights/conv_2", "images")].sample == "weights/conv_2"


def test_tags_that_differ_only_in_punctuation_stay_apart():
    assert samples(["0.5", "0_5"], audio="#/audio", scalars="#/mcd") == {
        "0.5/audio": {""},
        "0_5/audio": {""},
    }


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("*/{sample}", {"7": {"unet", "a.b (old)", "mcd"}}),
        ("a.b (old)/{sample}, mcd/{sample},", {"7": {"a.b (old)", "mcd"}}),
        ("{sample}/{sample}", {"unet/7": {""}, "a.b (old)/7": {""}}),
        ("a.. (old)/{sample}", {}),
    ],
)
def test_a_pattern_takes_the_place_of_the_guess_and_is_no_regex(patterns, expected):
    tags = [Tag("unet/7", "audio"), Tag("a.b (old)/7", "audio"), Tag("mcd/7", "scalars")]
    found = defaultdict(set)
    for sample, label in fields_of(tags, patterns).values():
        found[sample].add(label)
    assert found == expected


@pytest.mark.parametrize("pattern", ["val/*", "(?P<sample>.*)", "*a*b*{sample}"])
def test_what_is_no_pattern_gets_an_example(pattern):
    with pytest.raises(UsageError, match=r"val/\{sample\}/\*"):
        fields_of([], pattern)


PIECES = st.sampled_from([*"/_- .7é\n", "12345", "gt", "val", "audio", "LJ0", "x" * 400, "1_" * 99])


@given(
    st.sets(
        st.tuples(
            st.lists(PIECES, max_size=6).map("".join), st.sampled_from(["audio", "images", "text"])
        )
    )
)
def test_every_clip_and_image_is_in_some_sample(tags):
    fields = fields_of([Tag(*tag) for tag in tags])
    media = {tag for tag in tags if tag[1] != "text"}
    assert media <= fields.keys()
    assert len({(field, tag.kind) for tag, field in fields.items()}) == len(fields)
    assert {field.sample for field in fields.values()} == {fields[tag].sample for tag in media}
