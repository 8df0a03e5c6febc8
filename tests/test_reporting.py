import logging
import threading

from mlnb.reporting import captured, log, progress


def test_only_this_threads_messages_of_the_level_are_captured(caplog):
    caplog.set_level(logging.INFO, "mlnb")
    with captured(logging.WARNING) as messages:
        log.info("a note")
        log.warning("%d\nlines", 2)
        (other := threading.Thread(target=log.warning, args=["another thread's"])).start()
        other.join()
    log.warning("afterwards")
    assert messages == [(logging.WARNING, "2\\nlines")]
    assert caplog.messages == ["a note", "another thread's", "afterwards"]


def test_an_outer_capture_resumes_after_an_inner_one(caplog):
    caplog.set_level(logging.DEBUG, "mlnb")
    with captured() as outer:
        with captured() as inner:
            progress("counting")
        log.info("done")
    assert (inner, outer, caplog.messages) == ([(logging.DEBUG, "counting")], [(logging.INFO, "done")], [])
