"""Flask under gunicorn. With --preload the app is made, and even used, before the fork.

pip install flask gunicorn
gunicorn --preload --workers 2 flask_app:site
suisha worker flask_app:app
curl -X POST localhost:8000/users/7
"""

from flask import Flask

from suisha import App

app = App()
site = Flask(__name__)


@app.job
def warm_cache() -> None:
    print("The cache is warm")


@app.job
def send_welcome(user_id: int) -> None:
    print(f"Welcome, user {user_id}")


@site.post("/users/<int:user_id>")
def sign_up(user_id: int) -> tuple[dict[str, str], int]:
    return {"job": send_welcome.enqueue(user_id).id}, 202


warm_cache.enqueue()
