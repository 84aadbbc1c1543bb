create table orders (
    id serial primary key,
    email text not null,
    cents integer not null,
    payment_intent text not null,
    status text not null default 'paid'
);

create table refunds (
    id serial primary key,
    order_id integer not null unique references orders,
    cents integer not null,
    stripe_id text not null
);

insert into orders (email, cents, payment_intent) values
    ('ann@example.test', 4000, 'pi_ann'),
    ('bob@example.test', 2500, 'pi_bob');
