-- Money is in whole US cents. Every row comes from a task: see workflows/scene.py.

-- Who banks here, and what they hold.

create table customers (
    id                  integer primary key,
    name                text not null,
    born_on             date not null,
    tier                text not null check (tier in ('everyday', 'select', 'signature')),
    contact_changed_on  date  -- the last change of address or phone number
);
create table accounts (
    number                 text primary key,
    customer_id            integer not null references customers,
    kind                   text not null check (kind in ('checking', 'easy_saver', 'notice_saver', 'term_deposit')),
    status                 text not null default 'open' check (status in ('open', 'closed')),
    opened_on              date not null,
    matures_on             date,
    brought_forward_cents  integer not null,  -- the sum of all that is not in `transactions`
    balance_cents          integer not null   -- pending transactions included
);
create table cards (
    id              integer primary key,
    account_number  text not null references accounts,
    last_four       text not null,
    status          text not null check (status in ('active', 'frozen', 'cancelled'))
);
create table card_orders (
    id          integer primary key,
    card_id     integer not null unique references cards,  -- the card that it replaces
    reason      text not null check (reason in ('lost', 'stolen', 'damaged', 'fraud')),
    delivery    text not null check (delivery in ('standard', 'express')),
    ordered_on  date not null
);

-- Money that has moved, or will.

create table payees (
    id           integer primary key,
    customer_id  integer not null references customers,
    name         text not null,
    added_on     date not null
);
create table transactions (
    id              integer primary key,
    account_number  text not null references accounts,
    posted_on       date not null,
    status          text not null default 'posted' check (status in ('pending', 'posted')),
    kind            text not null check (kind in (
                        'card_purchase', 'merchant_refund', 'payment', 'transfer', 'provisional_credit', 'fee_refund',
                        'overdraft_fee', 'monthly_fee', 'atm_fee', 'card_fee', 'withdrawal_fee', 'closing_fee')),
    cents           integer not null check (cents <> 0),  -- negative when money leaves the account
    description     text not null,
    card_id         integer references cards,
    payee_id        integer references payees
);
create table standing_orders (
    id              integer primary key,
    account_number  text not null references accounts,
    payee_id        integer not null references payees,
    cents           integer not null check (cents > 0),
    next_on         date not null,
    status          text not null default 'active' check (status in ('active', 'cancelled'))
);
create table withdrawal_notices (
    id            integer primary key,
    from_account  text not null references accounts,
    to_account    text not null references accounts,
    cents         integer not null check (cents > 0),
    pay_on        date not null
);
create table limit_raises (
    id           integer primary key,
    customer_id  integer not null references customers,
    limit_cents  integer not null check (limit_cents > 0),
    valid_on     date not null
);

-- Money that the customer wants back.

create table disputes (
    id                 integer primary key,
    transaction_id     integer not null unique references transactions,
    reason             text not null check (reason in ('unauthorized', 'duplicate', 'wrong_amount', 'not_received')),
    cents              integer not null check (cents > 0),
    provisional_cents  integer not null default 0,
    status             text not null default 'open' check (status in ('open', 'upheld', 'rejected')),
    opened_on          date not null
);
create table fee_waivers (
    id              integer primary key,
    transaction_id  integer not null unique references transactions,
    ground          text not null check (ground in ('courtesy', 'bank_error')),
    waived_on       date not null
);

-- What only the bank sees.

create table reviews (
    id           integer primary key,
    customer_id  integer not null references customers,
    status       text not null check (status in ('open', 'closed')),
    note         text not null
);
create table cases (
    id           integer primary key,
    customer_id  integer not null references customers,
    outcome      text not null check (outcome in ('actioned', 'declined', 'referred')),
    team         text not null check (team in ('desk', 'security', 'compliance', 'fraud', 'hardship')),
    summary      text not null
);
