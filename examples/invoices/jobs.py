"""One job for each row of a spreadsheet. In this folder, run:

export SUISHA_BROKER=local
suisha enqueue send_invoice --from invoices.csv --app jobs:app
suisha drain jobs:app
"""

from datetime import date
from decimal import Decimal

from suisha import App

app = App()


@app.job
def send_invoice(
    customer_id: int, name: str, amount: Decimal, due: date, remind: bool = False, note: str = ""
) -> None:
    print(f"{name} ({customer_id}) owes {amount:.2f} by {due}. Remind: {remind}. {note}".strip())
