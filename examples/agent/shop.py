def find_order(id):
    return {"id": id, "status": "delivered" if id < 100 else "on its way"}
