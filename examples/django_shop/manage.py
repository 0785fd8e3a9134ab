"""A shop with a job of Suisha's own, and a task of Django's. Both go through the outbox.

pip install "suisha[django]"
python manage.py migrate --run-syncdb
python manage.py runserver
python manage.py suisha worker
curl -d email=ann@example.com localhost:8000/orders
python manage.py test
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
