-- Money is in whole US cents.

-- Who buys, and what is for sale.

create table customers (
    id     integer primary key,
    name   text not null,
    email  text not null unique,
    tier   text not null check (tier in ('standard', 'plus', 'premier'))
);
create table addresses (
    id           integer primary key,
    customer_id  integer not null references customers,
    label        text not null,
    street       text not null
);
create table products (
    sku          text primary key,
    name         text not null,
    size         text not null check (size in ('small', 'large')),
    price_cents  integer not null,  -- today's price
    stock        integer not null check (stock >= 0)
);

-- What was ordered, and where it is.

create table orders (
    number          text primary key,
    customer_id     integer not null references customers,
    address_id      integer not null references addresses,
    placed_on       date not null,
    status          text not null check (status in ('placed', 'shipped', 'delivered', 'cancelled')),
    delivery_cents  integer not null default 0
);
create table order_items (
    id            integer primary key,
    order_number  text not null references orders,
    sku           text not null references products,
    paid_cents    integer not null,
    final_sale    boolean not null default false
);
create table shipments (
    order_number  text primary key references orders,
    status        text not null check (status in ('in_transit', 'exception', 'delivered')),
    promised_on   date not null,
    delivered_on  date,
    exception_on  date,
    courier_note  text
);

-- What the desk can do about an item.

create table returns (
    id         integer primary key,
    item_id    integer not null unique references order_items,
    reason     text not null check (reason in ('unwanted', 'damaged')),
    fee_cents  integer not null check (fee_cents >= 0)
);
create table replacements (
    id       integer primary key,
    item_id  integer not null references order_items,
    reason   text not null check (reason in ('damaged', 'lost', 'faulty'))
);
create table repair_slots (
    id     integer primary key,
    day    date not null,
    hours  text not null
);
create table repairs (
    id         integer primary key,
    item_id    integer not null references order_items,
    slot_id    integer not null unique references repair_slots,
    fee_cents  integer not null check (fee_cents >= 0),
    fault      text not null
);

-- Money that goes back to the customer.

create table refunds (
    id            integer primary key,
    order_number  text not null references orders,
    cents         integer not null check (cents > 0),
    reason        text not null check (reason in ('cancelled', 'lost', 'damaged', 'price_drop', 'recall'))
);
create table credits (
    id            integer primary key,
    order_number  text not null references orders,
    cents         integer not null check (cents > 0),
    issued_on     date not null
);
create table approvals (
    id            integer primary key,
    order_number  text not null references orders,
    cents         integer not null check (cents > 0),
    status        text not null default 'pending' check (status in ('pending', 'granted', 'declined')),
    note          text not null
);

-- The record of every contact.

create table tickets (
    id            integer primary key,
    order_number  text not null references orders,
    status        text not null check (status in ('open', 'hold', 'solved')),
    team          text not null default 'support' check (team in ('support', 'safety', 'security')),
    summary       text not null
);

-- Customers come in look-alike pairs, and so do some products.

insert into customers (id, name, email, tier) values
    (1, 'Dana Whitlock',  'dana.whitlock@example.com',  'standard'),
    (2, 'Dana Whitlocke', 'dana.whitlocke@example.com', 'premier'),
    (3, 'Omar Castell',   'omar.castell@example.com',   'plus'),
    (4, 'Omar Castell',   'o.castell@example.com',      'standard'),
    (5, 'Priya Raman',    'priya.raman@example.com',    'premier'),
    (6, 'Priya Ramani',   'priya.ramani@example.com',   'standard'),
    (7, 'Jonas Ferreby',  'jonas.ferreby@example.com',  'standard'),
    (8, 'Joan Ferreby',   'joan.ferreby@example.com',   'plus');

insert into addresses (id, customer_id, label, street) values
    (1,  1, 'Home',       '14 Alder Row, Millbrace'),
    (2,  2, 'Home',       '41 Alder Rise, Millbrace'),
    (3,  3, 'Home',       '220 Tanner Street, Port Ansel'),
    (4,  4, 'Home',       '7 Wren Court, Eastmarrow'),
    (5,  5, 'Home',       '96 Lantern Hill, Corvale'),
    (6,  6, 'Home',       '3 Orchard Walk, Corvale'),
    (7,  7, 'Home',       '58 Ferry Lane, Port Ansel'),
    (8,  8, 'Home',       '12 Quarry Road, Eastmarrow'),
    (9,  8, 'Old office', '300 Foundry Avenue, Eastmarrow'),
    (10, 8, 'Office',     '30 Foundry Square, Eastmarrow');

insert into products (sku, name, size, price_cents, stock) values
    ('DW-450', 'Quillon Slimline dishwasher',  'large',  61500,  4),
    ('DW-600', 'Quillon Quiet dishwasher',     'large',  74500,  6),
    ('FR-380', 'Valdrin fridge freezer',       'large', 112000,  3),
    ('WM-800', 'Tessary 8 kg washing machine', 'large',  58000,  5),
    ('TD-700', 'Tessary tumble dryer',         'large',  46500,  7),
    ('MW-250', 'Valdrin microwave',            'small',  13900, 12),
    ('EM-200', 'Orlenna espresso machine',     'small',  28900,  8),
    ('EM-210', 'Orlenna espresso machine Pro', 'small',  34900,  2),
    ('SM-500', 'Orlenna stand mixer',          'small',  24000,  9),
    ('KT-170', 'Brindlo glass kettle',         'small',   5900, 30),
    ('TS-400', 'Brindlo four-slice toaster',   'small',   7500,  0);

insert into repair_slots (id, day, hours) values
    (1, '2026-03-17', '08:00-12:00'),
    (2, '2026-03-17', '13:00-17:00'),
    (3, '2026-03-18', '08:00-12:00'),
    (4, '2026-03-19', '13:00-17:00'),
    (5, '2026-03-20', '08:00-12:00');

-- Other people's orders, with numbers close to those in the tasks.

insert into orders (number, customer_id, address_id, placed_on, status, delivery_cents) values
    ('HW-48231', 2, 2, '2026-02-23', 'delivered', 3500),
    ('HW-46170', 5, 5, '2025-11-03', 'delivered', 600);
insert into order_items (id, order_number, sku, paid_cents) values
    (1, 'HW-48231', 'DW-600', 74500),
    (2, 'HW-46170', 'KT-170', 5900);
insert into shipments (order_number, status, promised_on, delivered_on) values
    ('HW-48231', 'delivered', '2026-02-27', '2026-02-27'),
    ('HW-46170', 'delivered', '2025-11-06', '2025-11-06');
