from tests.support import take


def test_runs_link_to_their_enqueue_and_ten_attributes_stay_intact(lab, app, project):
    """In a process of its own, since importing OpenTelemetry turns tracing on for good."""
    lab.create("events", dead_letters="events-dead")
    project.write("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        exporter, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)

        job = app.job(name="job", retry=Retry(delay=0))(lambda: 1 / (current().attempt - 1))
        app.consumer("events", name="c", retry=Retry(attempts=1))(lambda body: 1 / int(body))
        job.enqueue()
        app.queue("events").send("1")
        app.queue("events").send("0", attributes=dict.fromkeys("abcdefghij", "v"))
        app.drain()
        names = {span.context.span_id: span.name for span in exporter.get_finished_spans()}
        for span in exporter.get_finished_spans():
            facts, links = span.attributes, [names[link.context.span_id] for link in span.links]
            system, error = facts["messaging.system"], facts.get("error.type", "")
            note(span.name, span.kind.name, system, error, links)
    """)
    project.run("jobs.py")
    assert sorted(project.notes()) == [
        ["process default", "CONSUMER", "aws_sqs", "", ["send default"]],
        ["process default", "CONSUMER", "aws_sqs", "ZeroDivisionError", ["send default"]],
        ["process events", "CONSUMER", "aws_sqs", "", ["send events"]],
        ["process events", "CONSUMER", "aws_sqs", "ZeroDivisionError", []],
        ["send default", "PRODUCER", "aws_sqs", "", []],
        *[["send events", "PRODUCER", "aws_sqs", "", []]] * 2,
    ]
    assert set(take(app, "events-dead", 1)[0].attributes) == set("abcdefghij")
