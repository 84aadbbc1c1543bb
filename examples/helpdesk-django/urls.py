"""Serve django-helpdesk, and the OpenAPI document that Django REST framework writes for it."""

from django.urls import include, path
from rest_framework.schemas import get_schema_view

urlpatterns = [
    path("openapi", get_schema_view(title="Helpdesk", version="1")),
    path("", include("helpdesk.urls")),
]
