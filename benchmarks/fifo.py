"""FIFO throughput by the number of groups. docs/performance.md has the method."""

from benchmarks.measure import suisha_worker, work_through


def main() -> None:
    print("| groups | messages/s | requests per message |\n" + "| --- " * 3 + "|")
    for groups in (1, 5, 25, 100):
        messages = [
            {
                "MessageBody": "x",
                "MessageGroupId": f"{n % groups}",
                "MessageDeduplicationId": f"{n}",
            }
            for n in range(groups * 100)
        ]
        result = work_through(
            messages, suisha_worker("suisha_fifo", 200), {"SECONDS": "0.02"}, 10, "q.fifo"
        )
        print(f"| {groups} | {result.jobs_per_second:,.0f} | {result.requests:.2f} |")


if __name__ == "__main__":
    main()
