from django.db import migrations, models


def award_points(apps, schema_editor):
    apps.get_model("shop", "Customer").objects.update(
        points=models.F("points") + 2**32
    )


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]

    operations = [
        migrations.AddField(
            "product", "stock", models.PositiveIntegerField(default=10)
        ),
        migrations.AddField("customer", "profile", models.JSONField(default=dict)),
        migrations.RenameField("customer", "title", "name"),
        migrations.AlterField("customer", "points", models.BigIntegerField(default=0)),
        migrations.RunPython(award_points),
    ]
