"""A service keeps working with a run's path, though someone may move the run at any moment."""

import pytest

import poul
from poul.store.writer import Access, Writer
from poul.trainer.session import Session

USES = {
    "idle": lambda writer: Session.require_idle(writer.access),
    "exclusive": lambda writer: writer.exclusive().__enter__(),
    "appending": lambda writer: writer.appending().__enter__(),
}


@pytest.mark.parametrize("use", USES)
def test_no_lock_makes_a_directory_in_the_way_of_its_return(run, use):
    writer = Writer(Access(run.path))
    run.path.rename("away")
    with pytest.raises(poul.InputError, match="is not a run"):
        USES[use](writer)
    assert not run.path.exists()
