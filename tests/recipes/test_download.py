"""Stage 0, against a server on this machine."""

import io
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

FILES = {"an4-b567/etc/list": b"a\n", "an4-b567/wav/a b.wav": random.Random(0).randbytes(50_000)}


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.server.body else 404)
        self.send_header("Content-Length", self.server.length or len(self.server.body))
        self.end_headers()
        self.wfile.write(self.server.body)


@pytest.fixture
def download(project):
    """Runs the AN4 recipe's stage 0 while the server answers with `body`."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def run(body, fails=False, recipe="an4", length=None):
            server.length = length
            server.body, url = body, f"http://127.0.0.1:{server.server_port}/an4.tar.gz"
            return project.run("--recipe", recipe, "--corpus-url", url, "--stop-stage", 0, fails=fails)

        yield run
        server.shutdown()


def test_an_interrupted_download_is_repeated_and_a_whole_one_is_not(project, download):
    corpus = project.root / "work/an4/corpus"
    download(archive(FILES)[:30_000], fails=True)
    download(archive(FILES))
    download(b"")
    found = {path.relative_to(corpus).as_posix(): path.read_bytes() for path in corpus.glob("*/*")}
    assert found == {name.partition("/")[2]: contents for name, contents in FILES.items()}


def test_a_recipe_downloads_a_further_file_whole_and_once(project, download):
    (project.root / "egs/more").mkdir()
    (project.root / "egs/more/run.sh").write_text(
        'source "$(dirname "$0")/../../bin/stages.sh"\n'
        "default_corpus=$root\n"
        'get_extras() { download "$corpus_url" "$work/lm.gz"; }\n'
        'run_recipe "$@"\n'
    )
    assert "6 bytes did not come" in download(b"half", fails=True, recipe="more", length=10).stderr
    download(b"whole", recipe="more")
    download(b"other", recipe="more")
    assert (project.root / "work/more/lm.gz").read_bytes() == b"whole"


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>Sign in</html>", archive(FILES)[:-4], archive({"an4/../stray": b"x"})],
    ids=["not found", "a web page", "last bytes lost", "a path outside"],
)
def test_a_bad_download_leaves_nothing(project, download, body):
    assert "--corpus DIR" in download(body, fails=True).stderr
    assert [path.name for path in (project.root / "work/an4").iterdir()] == ["log"]
