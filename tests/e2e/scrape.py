"""/metrics, as Prometheus's own Python client reads it."""

from prometheus_client.parser import text_string_to_metric_families

from http_calls import response, sent


class Scrape:
    def __init__(self, server, key=None):
        fields = [f"Authorization: Bearer {key}"] if key else []
        with sent(server, "/metrics", None, *fields) as connection, response(connection) as reply:
            assert reply.status == 200
            self.text = reply.read().decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series with that name and those labels, of which there must be some."""
        found = [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        assert found, (name, labels)
        return sum(sample.value for sample in found)
