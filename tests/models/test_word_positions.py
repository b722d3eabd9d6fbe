import numpy as np
import pytest

from reprise.models.word_positions import place_words


def words_of(frames, visual, text):
    """`frames` has the likeliest character of each frame, with "." for the blank."""
    alphabet = "".join(sorted(set(frames + visual) - {"."}))
    probabilities = 0.9 * np.eye(len(alphabet) + 1)[[alphabet.find(one) for one in frames]] + 0.01
    words = place_words(probabilities, [alphabet.index(one) for one in visual], alphabet, text)
    return [(word.text, word.start * len(frames), word.end * len(frames), word.confidence) for word in words]


def test_a_word_reaches_around_its_frames_and_not_over_a_gap():
    first, second = words_of("..a.bb.. ..........c.d..", "ab cd", "ab cd")
    assert first == ("ab", pytest.approx(1, abs=1), pytest.approx(7, abs=1), pytest.approx(0.91))
    assert second[1:3] == pytest.approx((18, 24), abs=1.2)


def test_characters_that_the_likeliest_path_lacks_lie_between_the_others_and_are_doubtful():
    first, second = words_of("a.b.....d.e", "ab cde", "ab cde")
    assert first[2] <= second[1] < 8
    assert second[3] < 0.1


def test_right_to_left_words_come_in_the_order_of_their_text():
    words = words_of("ב.א. .1.2. .ד.ג. .ב.א", "בא 12 דג בא", "אב גד 12 אב")
    assert [word[0] for word in words] == ["אב", "גד", "12", "אב"]
    assert [word[1] for word in words] == sorted((word[1] for word in words), reverse=True)
