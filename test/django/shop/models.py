from django.conf import settings
from django.db import models


class Product(models.Model):
    id = models.BigAutoField(primary_key=True)
    code = models.CharField(max_length=30, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    stock = models.PositiveIntegerField(default=10)


class Customer(models.Model):
    name = models.CharField(max_length=50)
    city = models.CharField(max_length=30)
    points = models.BigIntegerField(default=0)
    profile = models.JSONField(default=dict)
    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    wishes = models.ManyToManyField(Product)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["name"], name="one_name")]


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
    placed = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["-placed"], name="latest_orders")]


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.IntegerField()
