from pathlib import Path

DEBUG = True
SECRET_KEY = "only for this example"
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).with_name("db"),
        # A transaction then waits for another writer, such as a relay, and does not fail.
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}
INSTALLED_APPS = ["suisha.django", "suisha.django.outbox", "shop"]
TASKS = {"default": {"BACKEND": "suisha.django.Backend", "OPTIONS": {"app": "shop.queue:app"}}}
