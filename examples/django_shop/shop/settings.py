from pathlib import Path

DEBUG = True
SECRET_KEY = "only for this example"
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).with_name("db")}
}
INSTALLED_APPS = ["suisha.django", "shop"]
TASKS = {"default": {"BACKEND": "suisha.django.Backend", "OPTIONS": {"app": "shop.queue:app"}}}
