"""A served app, and a client that uses its pages as a browser without scripts would."""

import html
import re
from html.parser import HTMLParser

import httpx

from eval_pipeline.store.test_sets.revisions import compute_case_id


class WebServerProcess:
    def __init__(self, process):
        self.process, self._clients = process, []
        self.admin_link, self.reader_link = self.next_address(), self.next_address()
        self.origin = self.admin_link.partition("/login")[0]

    def next_address(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.split()[-1]

    def client(self, link=None):
        client = FormClient(
            base_url=self.origin,
            headers={"origin": self.origin},
            follow_redirects=True,
            trust_env=False,
            timeout=90,
        )
        self._clients.append(client)
        if link:
            client.get(link).raise_for_status()
        return client

    def admin(self):
        return self.client(self.admin_link)

    def stop(self):
        for client in self._clients:
            client.close()
        self.process.terminate()
        return self.process.wait(90)


class FormClient(httpx.Client):
    def submit(self, page, control_name, changes=None):
        """Post the form of `page` that contains `control_name`, overriding its values with `changes`."""
        action, values = next(form for form in _FormParser(page.text).found if control_name in form[1])
        form_data = {name: value for name, value in values.items() if value} | (changes or {})
        return self.post(page.url.join(action), data=form_data)


class _FormParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found, self._open = [], None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        attribute_map = dict(attributes)
        if tag == "form":
            self.found.append((attribute_map.get("action", ""), {}))
        elif tag == "option" and "selected" in attribute_map and self._open is not None:
            self._open.append(attribute_map["value"])
        elif "name" in attribute_map and self.found:
            values = self.found[-1][1].setdefault(attribute_map["name"], [])
            if tag == "input" and (attribute_map.get("type") != "checkbox" or "checked" in attribute_map):
                values.append(attribute_map.get("value", ""))
            self._open = values if tag in ("select", "textarea") else None

    def handle_data(self, data):
        if self._open is not None and self.lasttag == "textarea":
            self._open.append(data.removeprefix("\n"))

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None


def get_page_text(response):
    """Return the text of `response` without tags, on one line."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def list_links(response):
    return [
        response.url.join(html.unescape(href))
        for href in re.findall(r'href="(/[^"#]*|\?[^"]*)', response.text)
    ]


def format_case_id(reference):
    return f"{compute_case_id(reference):016x}"


def read_store_files(project):
    """Return the contents of the store's files by path, excluding locks and cached results."""
    return {
        path: path.read_bytes()
        for path in project.home.rglob("*")
        if path.is_file() and not {"notes", "locks"} & set(path.parts) and path.suffix != ".lock"
    }
