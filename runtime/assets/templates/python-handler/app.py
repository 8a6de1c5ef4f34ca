"""A handler, which checks an order and sends it on to the queue `picking`."""

from wharfage import Failure, Skipped, Task, context, outbox


def handle(task: Task) -> Skipped | None:
    # If a field is missing or of another type, the message becomes a dead letter that names it.
    order = task.field("id", str)
    quantity = task.field("quantity", int)
    if quantity < 0:
        raise Failure("the quantity is negative", "validation", code="negative_quantity")
    if quantity == 0:
        return Skipped("there is nothing to pick")

    context.info(f"picking {order} on attempt {task.attempt}")
    # The host sends this message only after the handler has succeeded.
    outbox.send("picking", {"order": order, "quantity": quantity, "warehouse": context.required("warehouse")})
    return None
