"""The tables as they are when they are distributed."""

from django.db import migrations, models


def table(name, /, **fields):
    key = models.AutoField(
        primary_key=True, auto_created=True, serialize=False, verbose_name="ID"
    )
    return migrations.CreateModel(name, [("id", key), *fields.items()])


class Migration(migrations.Migration):
    initial = True

    # Django's own later migrations are left to run on global tables too.
    dependencies = [("auth", "0001_initial"), ("sessions", "0001_initial")]

    operations = [
        table(
            "Product",
            code=models.CharField(max_length=30, unique=True),
            price=models.DecimalField(max_digits=8, decimal_places=2),
        ),
        table(
            "Customer",
            title=models.CharField(max_length=50),
            city=models.CharField(max_length=30),
            points=models.IntegerField(default=0),
            wishes=models.ManyToManyField("shop.Product"),
        ),
        table(
            "Order",
            customer=models.ForeignKey(
                "shop.Customer", models.CASCADE, related_name="orders"
            ),
            placed=models.DateTimeField(auto_now_add=True),
        ),
        table(
            "Line",
            order=models.ForeignKey("shop.Order", models.CASCADE, related_name="lines"),
            product=models.ForeignKey("shop.Product", models.PROTECT),
            quantity=models.IntegerField(),
        ),
    ]
