"""Edits to a live run's config.yaml."""

import pytest

from qfleet import settings
from qfleet.supervision.edits import ConfigWatch


class Live:
    def __init__(self, folder):
        config = settings.load("cartpole", {"actors.count": 2, "demos.path": str(folder)})
        self.file, self.text, self.counts, self.notices = folder / "config.yaml", settings.to_yaml(config), [], []
        self.watch = ConfigWatch(
            self.file, config, scale=lambda edited: self.counts.append(edited.actors.count), notify=self.notices.append
        )

    def save(self, text, polls=3):
        self.file.write_text(text)
        for _ in range(polls):
            self.watch.poll()


@pytest.fixture
def live(tmp_path):
    return Live(tmp_path)


def test_a_save_in_several_steps_is_applied_once_and_without_complaint(live):
    edited = live.text.replace("count: 2", "count: 12")
    live.save("", polls=1)
    live.save(edited[: edited.index("count: 12") + 8], polls=1)
    live.save(edited)
    assert (live.counts, live.notices) == ([12], [])


def test_a_file_that_stays_half_saved_is_not_applied_though_it_is_valid(live):
    live.save(live.text[: live.text.index("count: 2")] + "count: 1")
    assert live.counts == []
    assert "half saved" in live.watch.notice


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("count: -1", "actors.count is -1"),
        ("count: many", "actors.count is 'many'"),
        ("count: [", "not valid YAML"),
        ("cuont: 3", "actors.count"),
        ("count: 0", "actors.count cannot go from 2 to 0"),
    ],
)
def test_a_bad_edit_is_reported_once_until_it_is_put_right(live, line, named):
    live.save(live.text.replace("count: 2", line))
    (notice,) = live.notices
    assert named in notice
    assert (live.counts, live.watch.notice) == ([], notice)
    live.save(live.text.replace("count: 2", "count: 3"))
    assert (live.counts, live.watch.notice) == ([3], None)


def test_a_key_that_cannot_change_live_is_named_and_the_count_still_applies(live):
    live.save(live.text.replace("count: 2", "count: 4").replace("gamma: 0.99", "gamma: 0.5"))
    assert live.counts == [4]
    assert live.notices[0].startswith("agent.gamma cannot change while the run is live")
