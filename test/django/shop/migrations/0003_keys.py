from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0002_columns")]

    operations = [
        migrations.AddIndex(
            "order", models.Index(fields=["-placed"], name="latest_orders")
        ),
        migrations.AddConstraint(
            "customer", models.UniqueConstraint(fields=["name"], name="one_name")
        ),
        migrations.AddField(
            "customer",
            "user",
            models.OneToOneField(settings.AUTH_USER_MODEL, models.SET_NULL, null=True),
        ),
        migrations.AlterField(
            "product", "id", models.BigAutoField(primary_key=True, serialize=False)
        ),
    ]
