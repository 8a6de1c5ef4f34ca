from wharfage import Failure, Skipped, Task, context, outbox


def handle(task: Task) -> Skipped | None:
    # A field that is missing or of another type makes a dead letter that names it.
    order, quantity = task.field("id", str), task.field("quantity", int)
    if quantity < 0:
        raise Failure("the quantity is negative", "validation", code="negative_quantity")
    if quantity == 0:
        return Skipped("there is nothing to pick")
    context.info(f"picking {order} on attempt {task.attempt}")
    # This is sent only once the handler has succeeded.
    outbox.send("picking", {"order": order, "quantity": quantity, "warehouse": context.required("warehouse")})
    return None
