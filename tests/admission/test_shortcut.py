"""However a review is framed, and whichever way it then takes through the server, its reply is the same."""

import json
import signal

import pytest

from tests.faults.clients import head, plain, secure
from tests.support.judging import asking, review
from tests.support.objects import HIGH_UID
from tests.support.programs import ROOT
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook
from userns_guard.admission.app import SMALL_BODY_BYTES

CLUSTER = "--from", ROOT / "examples/cinema/after"


@pytest.fixture(scope="module")
def webhook(tmp_path_factory):
    with Webhook(tmp_path_factory.mktemp("shortcut"), *CLUSTER) as running:
        yield running


def body(uid="a", **spec):
    return json.dumps(review(asking(**spec), namespace="tickets", uid=uid)).encode()


def everyday(text, path=b"/validate"):
    return head(len(text), path) + text


def chunked(text, path=b"/validate"):
    return head(None, path) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(text), text)


def large(text, path=b"/validate"):
    return everyday(text + b" " * SMALL_BODY_BYTES, path)


def read_response(stream):
    assert stream.readline().split()[1] == b"200"
    headers = dict(line.lower().strip().split(b": ") for line in iter(stream.readline, b"\r\n"))
    assert headers[b"content-type"] == b"application/json"
    return json.loads(stream.read(int(headers[b"content-length"])))["response"]


def responses(webhook, pieces, count=1):
    with secure(webhook) as connection, connection.makefile("rb") as stream:
        for piece in pieces:
            connection.sendall(piece)
        return [read_response(stream) for _ in range(count)]


@pytest.mark.parametrize(
    ("path", "text", "sign"), [(b"/validate", body(**HIGH_UID), "status"), (b"/mutate?timeout=5s", body(), "patch")]
)
def test_each_framing_gets_the_same_reply_and_counts_once(webhook, path, text, sign):
    whole, before = everyday(text, path), webhook.metric("reviews_total")
    (expected,) = responses(webhook, [whole])
    assert sign in expected
    for pieces in [chunked(text, path)], [large(text, path)], [whole[at : at + 7] for at in range(0, len(whole), 7)]:
        assert responses(webhook, pieces) == [expected]
    assert webhook.metric("reviews_total") == before + 4


def test_replies_keep_the_order_of_their_requests(webhook):
    framings = [everyday, chunked, everyday, everyday, large, everyday]
    requests = b"".join(frame(body(str(number))) for number, frame in enumerate(framings))
    assert [each["uid"] for each in responses(webhook, [requests], len(framings))] == list("012345")


def test_a_review_that_is_half_sent_at_sigterm_is_answered(tmp_path):
    with (
        Webhook(tmp_path, *CLUSTER, "--shutdown-delay=0") as webhook,
        secure(webhook) as connection,
        connection.makefile("rb") as stream,
    ):

        def has_stopped_listening():
            try:
                plain(webhook.port).close()
            except ConnectionError:
                return True
            return False

        request = everyday(body("late"))
        connection.sendall(everyday(body("early")) + request[:-10])
        assert read_response(stream)["uid"] == "early"
        webhook.process.popen.send_signal(signal.SIGTERM)
        wait_for(has_stopped_listening)
        connection.sendall(request[-10:])
        assert read_response(stream)["uid"] == "late"
