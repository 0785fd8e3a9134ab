from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.urls import path

from .jobs import charge
from .models import Order


@transaction.atomic
def place_order(request: HttpRequest) -> JsonResponse:
    order = Order.objects.create(email=request.POST["email"])
    # The job is a row of this transaction, so it is sent even if the process dies after the commit.
    handle = charge.using(on_commit=True).enqueue(order.id)
    return JsonResponse({"order": order.id, "job": handle.id}, status=202)


urlpatterns = [path("orders", place_order)]
