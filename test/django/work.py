"""Ordinary work with Django's ORM.  Each test commits, and removes its rows."""

import unittest
from decimal import Decimal

import django
from django.apps import apps
from django.db import IntegrityError, OperationalError, connection, transaction
from django.db.models import Count, Exists, F, OuterRef, Q, Sum

CITIES = ["London", "Manchester", "Leeds"]

django.setup()
Customer, Line, Order, Product = (
    apps.get_model("shop", name) for name in ("Customer", "Line", "Order", "Product")
)
Group, Permission, User = (
    apps.get_model("auth", name) for name in ("Group", "Permission", "User")
)


def names(customers):
    return [customer.name for customer in customers]


class Shop(unittest.TestCase):
    def setUp(self):
        self.tea = Product.objects.create(code="tea", price="2.50")
        self.jam = Product.objects.create(code="jam", price="4.00")
        self.customers = Customer.objects.filter(name__startswith="c")
        self.ann, self.bob, self.cy = Customer.objects.bulk_create(
            Customer(name=f"c{n}", city=city) for n, city in enumerate(CITIES)
        )
        with transaction.atomic():
            for quantity, customer in enumerate([self.ann, self.bob, self.bob], 1):
                order = customer.orders.create()
                order.lines.create(product=self.tea, quantity=quantity)
                order.lines.create(product=self.jam, quantity=1)

    def tearDown(self):
        self.customers.delete()
        Product.objects.exclude(code="old").delete()

    def test_save_moves_a_customer_with_the_orders(self):
        self.bob.points = F("points") + 2**40
        self.bob.save()
        self.bob.refresh_from_db()
        self.bob.city = "London"
        self.bob.profile = {"tags": ["new"]}
        self.bob.save()

        found = self.customers.get(profile__tags__0="new", city="London")
        self.assertEqual((found.pk, found.points), (self.bob.pk, 2**40))
        self.assertEqual(Line.objects.filter(order__customer=found).count(), 4)

    def test_get_or_create(self):
        objects, leeds = Customer.objects, {"city": "Leeds"}

        self.assertEqual(objects.get_or_create(leeds, name="c1"), (self.bob, False))
        self.assertTrue(objects.get_or_create(leeds, name="c9")[1])
        self.assertFalse(objects.update_or_create(leeds, name="c0")[1])
        self.assertEqual(self.customers.filter(city="Leeds").count(), 3)

    def test_bulk_writes_with_conflicts(self):
        def rows(*wanted):
            return [Customer(name=name, city="Leeds", points=5) for name in wanted]

        Customer.objects.bulk_create(rows("c0", "c1", "c7"), ignore_conflicts=True)
        self.assertEqual(names(self.customers.filter(points=5)), ["c7"])

        self.ann.city, self.bob.city = self.bob.city, self.ann.city
        Customer.objects.bulk_update([self.ann, self.bob], ["city"])
        self.assertEqual(names(self.customers.filter(city="London")), ["c1"])

        if django.VERSION >= (4, 1):
            Customer.objects.bulk_create(
                rows("c0", "c8"),
                update_conflicts=True,
                unique_fields=["name"],
                update_fields=["city", "points"],
            )
            self.assertEqual(self.customers.filter(city="Leeds", points=5).count(), 3)

    def test_select_for_update_keeps_others_out(self):
        rival = connection.copy()
        self.addCleanup(rival.close)
        with transaction.atomic():
            locked = self.customers.select_for_update().order_by("name")[:2]
            self.assertEqual(names(locked), ["c0", "c1"])
            with self.assertRaises(OperationalError):
                rival.cursor().execute(
                    "SELECT FROM shop_customer WHERE name = 'c1' FOR UPDATE NOWAIT"
                )

    def test_nested_atomic_undoes_only_the_inner_block(self):
        with transaction.atomic():
            self.customers.update(points=1)
            with self.assertRaises(IntegrityError), transaction.atomic():
                self.customers.update(points=2)
                Customer.objects.create(name="c1", city="London")
            with self.assertRaises(IntegrityError), transaction.atomic():
                Product.objects.update(stock=F("stock") - 11)
        self.assertEqual(self.customers.aggregate(n=Sum("points")), {"n": 3})

    def test_foreign_keys_are_checked_at_commit(self):
        with transaction.atomic():
            order = Order.objects.create(customer_id=900000)
            Customer.objects.create(pk=900000, name="c5", city="Manchester")
        self.assertEqual(Order.objects.get(customer__name="c5"), order)
        with self.assertRaises(IntegrityError), transaction.atomic():
            order.lines.create(product_id=-1, quantity=1)

    def test_delete_cascades(self):
        self.bob.wishes.add(self.tea, self.jam)
        self.bob.wishes.add(self.tea)
        self.assertEqual(self.bob.delete()[0], 1 + 2 + 4 + 2)
        with self.assertRaises(IntegrityError):
            self.tea.delete()

    def test_aggregation(self):
        cost = F("orders__lines__quantity") * F("orders__lines__product__price")
        totals = self.customers.annotate(
            n=Count("orders", distinct=True), spent=Sum(cost)
        ).order_by("-n")
        self.assertEqual(
            list(totals.values_list("name", "n", "spent")),
            [("c1", 2, Decimal("20.50")), ("c0", 1, Decimal("6.50")), ("c2", 0, None)],
        )

        large = Line.objects.filter(order__customer=OuterRef("pk"), quantity__gt=2)
        wanted = self.customers.annotate(large=Exists(large))
        wanted = wanted.filter(Q(large=True) | Q(orders=None)).distinct()
        self.assertEqual(names(wanted.order_by("name")), ["c1", "c2"])

    def test_prefetch(self):
        customers = self.customers.prefetch_related("orders__lines__product")
        tea = {
            customer.name: sorted(
                line.quantity
                for order in customer.orders.all()
                for line in order.lines.all()
                if line.product.code == "tea"
            )
            for customer in customers
        }
        self.assertEqual(tea, {"c0": [1], "c1": [2, 3], "c2": []})

    def test_users_and_sessions(self):
        from django.contrib.auth import authenticate
        from django.contrib.sessions.backends.db import SessionStore

        clerks = Group.objects.create(name="clerks")
        clerks.permissions.set(Permission.objects.filter(codename="add_order"))
        self.cy.user = User.objects.create_user("cy", password="secret")
        self.cy.user.groups.add(clerks)
        self.cy.save()
        user = authenticate(username="cy", password="secret")
        self.assertEqual(user.get_all_permissions(), {"shop.add_order"})

        session = SessionStore()
        session["user"] = user.pk
        session.save()
        self.assertEqual(SessionStore(session.session_key)["user"], user.pk)

        session.delete()
        clerks.delete()
        user.delete()
        self.assertIsNone(self.customers.get(name="c2").user)


if __name__ == "__main__":
    unittest.main()
